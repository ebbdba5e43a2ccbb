"""`retinue doctor`: what is wrong with an installation, and how to fix it. It changes nothing."""
