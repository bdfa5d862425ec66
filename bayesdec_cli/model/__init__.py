"""Problems, expressions, distributions and errors. No input or output."""
