"""Matrix products. Convolutions reach these families too, as products whose hooks gather the windows."""
