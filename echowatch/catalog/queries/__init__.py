"""Reading events, rates and totals."""
