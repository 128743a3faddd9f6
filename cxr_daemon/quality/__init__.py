"""How well the model does at a site: validation, drift and the export of labels."""
