"""Taking images in: the DICOM listener, the header and the decision whether an image is for us."""
