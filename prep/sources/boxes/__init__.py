"""Images with bounding boxes: a file for each format of annotations."""
