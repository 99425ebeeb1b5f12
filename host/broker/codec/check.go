package codec

import (
	"errors"
	"fmt"
)

// spareEmptyElements is how many array elements of no width a message may hold beyond one for each of its bytes.
const spareEmptyElements = 4096

// checker walks a value once, so that whatever reads it later cannot fail, and needs time and memory in proportion to
// the size of the message.
type checker struct {
	maxDepth int
	// empties is what is left of the allowance for array elements of no width: ten bytes can claim 2^32 nulls.
	empties int64
}

func (k *checker) check(it item, depth int, inKey bool) error {
	if !it.compound() {
		return nil
	}
	if depth > k.maxDepth {
		return fmt.Errorf("lists and maps are nested more than %d deep (host.limits.nestingDepth)", k.maxDepth)
	}
	c, isMap := it.elements(), it.class() == classMap
	if c.code>>4 == codeNull>>4 {
		if k.empties -= int64(c.left); k.empties < 0 {
			return fmt.Errorf("an array claims %d elements that take up no bytes, which is too many for a message of this size", c.left)
		}
	}
	if isMap && c.left%2 != 0 {
		return errors.New("a map has a key without a value")
	}
	for c.more() {
		isKey := isMap && c.left%2 == 0
		element := c.next()
		if !element.compound() {
			continue
		}
		if isKey && inKey {
			// Such a key is quoted JSON, and each further level of quoting would double its size.
			return errors.New("a map key holds a map that has a list or map as a key")
		}
		if err := k.check(element, depth+1, inKey || isKey); err != nil {
			return err
		}
	}
	if c.err == nil && len(c.rest) > 0 {
		return errors.New("a list or map is longer than its elements")
	}
	return c.err
}
