"""From `.ipuir` text to the graph IR, and back."""
