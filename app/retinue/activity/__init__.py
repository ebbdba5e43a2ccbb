"""Looking back on runs: finding them, adding them up, and exporting them."""
