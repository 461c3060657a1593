"""Each module makes one page of the manual's reference from the product itself."""
