"""How well a model does on a site's own labelled cases: the figures, and the page and files that give them."""
