package codec

import "crypto/sha256"

// Digest identifies a message, even a malformed one, by what a broker may not change: it leaves out the header and the
// annotations.
func Digest(raw []byte) [sha256.Size]byte {
	for {
		s, _, rest, err := readSection(raw)
		if err != nil || s > messageAnnotations {
			return sha256.Sum256(raw)
		}
		raw = rest
	}
}
