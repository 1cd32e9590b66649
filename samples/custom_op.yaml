inputs:
  x: [-3, -0.75, 0.25, 1, 2]
outputs:
  y: {expect: [-2, 0, 0, 0, 1]}
  slope: {expect: [-5, -0.5, 0, 1, 3]}
