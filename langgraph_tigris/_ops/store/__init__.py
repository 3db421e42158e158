"""Operations on the items of the store and the node cache."""
