"""Each scan is assessed here, again whenever its course, its contours or its dose changes."""
