"""A scan's contours and synthetic CT on their way out, to a peer or to a folder."""
