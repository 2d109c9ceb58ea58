"""The same jobs done with other tools, as well as we know how. None of them uses embedbank."""
