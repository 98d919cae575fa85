"""The Pulumi components, which each take `(name, args, opts)`. `platform` composes them."""
