"""The tools of a run: which its model is shown, and how a call is judged and made."""
