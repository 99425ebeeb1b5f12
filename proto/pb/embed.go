package pb

import "embed"

// Files is this package's source, which `sluice new` writes into a project. The linker leaves it out of a program that
// does not mention it.
//
//go:embed *.go
var Files embed.FS
