"""What a maintainer reads about runs: the page, its Markdown summary, and two runs side by side."""
