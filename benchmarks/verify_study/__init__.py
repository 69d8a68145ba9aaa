"""A seeded study of `tm.verify`: mistakes planted in hand-written backward passes."""
