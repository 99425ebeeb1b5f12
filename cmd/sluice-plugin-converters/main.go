// Command sluice-plugin-converters serves the standard converters.
package main

import (
	"github.com/sluice-gateway/sluice/plugins/converters"
	"github.com/sluice-gateway/sluice/sdk"
)

func main() { sdk.Serve(converters.All()...) }
