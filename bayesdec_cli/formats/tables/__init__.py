"""The one reader of tables of data."""
