"""One way to read and write the threads and items of any saver or store, for `migrate` and for `fallback=`."""
