"""Users' files: events in JSON Lines, CSV, TSV or Parquet, and tables of counts."""
