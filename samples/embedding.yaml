inputs:
  ids: {value: [7, 999], cycle: true}
  wanted: {value: [[1, 1, 1, 1], [2, 2, 2, 2]], cycle: true}
runs: 3
outputs:
  loss: {expect: [20, 5, 1.25]}
