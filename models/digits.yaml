width: 16
# Of the pixels in the training images.
mean: 4.9
std: 6.0
