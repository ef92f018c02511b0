# prefix_cache
