"""A student's data: handing it over, erasing it, and letting it expire."""
