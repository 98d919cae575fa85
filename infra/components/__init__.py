"""One component a file. Each takes `(name, args, opts)`; `platform` puts them together."""
