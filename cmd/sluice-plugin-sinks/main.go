// Command sluice-plugin-sinks serves the standard sinks.
package main

import (
	"github.com/sluice-gateway/sluice/plugins/sinks"
	"github.com/sluice-gateway/sluice/sdk"
)

func main() { sdk.Serve(sinks.All()...) }
