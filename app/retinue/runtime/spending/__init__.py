"""What models' answers cost, and the monthly ceilings."""
