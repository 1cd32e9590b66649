inputs:
  pixels: {file: data/digits-train.csv, columns: p0..p63}
  labels: {file: data/digits-train.csv, columns: label}
epochs: 40
shuffle: 0
outputs:
  loss: {keep: final}
---
entry: evaluate
inputs:
  test_pixels: {file: data/digits-test.csv, columns: p0..p63}
  test_labels: {file: data/digits-test.csv, columns: label}
outputs:
  accuracy: {expect: 1, rtol: 0, atol: 0.04}
