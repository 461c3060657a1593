"""ElasticDL's parameter servers."""
