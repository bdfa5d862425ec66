"""The distribution of one unknown, however it was found."""
