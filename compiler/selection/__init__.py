"""Which kernel variants a bundle gets, by rule or from the tuning database. It needs no GPU."""
