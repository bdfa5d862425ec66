"""The pages and charts that several kinds of problem share."""
