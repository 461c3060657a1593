"""Tells Sphinx how to build the manual. Its pages are Markdown that also reads well on GitHub."""

project = html_title = "shardproof"
extensions = ["myst_parser"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
root_doc = "contents"
