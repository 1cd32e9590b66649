inputs:
  x: [9, 1, 3, 4, 2]
outputs:
  y: {expect: 36}
  slope: {expect: [0, 0, 24, 0, 0]}
