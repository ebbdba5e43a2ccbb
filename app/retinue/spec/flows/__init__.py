"""The fields of a flow, and the rules that follow from them alone."""
