package sdk

import "github.com/sluice-gateway/sluice/proto/pb"

// ErrTooDeep is CheckJSON's error for a document with too many levels.
var ErrTooDeep = pb.ErrTooDeep

// CheckJSON is the test that the host puts a JSON body to, beside being UTF-8: one document, with at most depth levels.
func CheckJSON(body []byte, depth int) error { return pb.CheckJSON(body, depth) }
