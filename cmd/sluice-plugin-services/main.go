// Command sluice-plugin-services serves the standard service types.
package main

import (
	"github.com/sluice-gateway/sluice/plugins/services"
	"github.com/sluice-gateway/sluice/sdk"
)

func main() { sdk.Serve(services.All()...) }
