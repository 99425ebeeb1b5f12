package codec

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// decimalFormat is one size of IEEE 754 decimal, in the binary integer encoding that AMQP uses.
type decimalFormat struct{ exponentBits, bias, digits int }

// decimalFormats goes by the size in bytes.
var decimalFormats = map[int]decimalFormat{4: {8, 101, 7}, 8: {10, 398, 16}, 16: {14, 6176, 34}}

// The five bits after the sign mark the values that are not numbers.
const (
	decimalSign     = 0x80
	decimalInfinity = 0x78
	decimalNaN      = 0x7c
	// decimalLarge marks a coefficient that starts with the bits 100, which are not stored.
	decimalLarge = 0x60
)

// formatDecimal writes every digit of a decimal, trailing zeros included.
func formatDecimal(encoded []byte) string {
	sign := ""
	if encoded[0]&decimalSign != 0 {
		sign = "-"
	}
	switch encoded[0] & decimalNaN {
	case decimalNaN:
		return "NaN"
	case decimalInfinity:
		return sign + "Infinity"
	}
	format, large := decimalFormats[len(encoded)], encoded[0]&decimalLarge == decimalLarge
	coefficientBits := 8*len(encoded) - 1 - format.exponentBits
	if large {
		coefficientBits -= 2
	}
	bits := new(big.Int).SetBytes(encoded)
	high, coefficient := bits.DivMod(bits, new(big.Int).Lsh(big.NewInt(1), uint(coefficientBits)), new(big.Int))
	if large {
		coefficient.SetBit(coefficient, coefficientBits+2, 1)
	}
	digits := coefficient.String()
	if len(digits) > format.digits {
		digits = "0" // as the standard reads a coefficient that is out of range
	}
	return sign + placePoint(digits, int(high.Int64()&(1<<format.exponentBits-1))-format.bias)
}

// placePoint writes digits × 10^exponent, with an exponent wherever plain digits would need zeros to be made up.
func placePoint(digits string, exponent int) string {
	switch whole := len(digits) + exponent; {
	case exponent == 0:
		return digits
	case exponent > 0 || whole < -5:
		return fmt.Sprintf("%sE%+d", strings.TrimSuffix(digits[:1]+"."+digits[1:], "."), whole-1)
	case whole > 0:
		return digits[:whole] + "." + digits[whole:]
	default:
		return "0." + strings.Repeat("0", -whole) + digits
	}
}

var decimalText = regexp.MustCompile(`^(\d+)(?:\.(\d+))?(?:[eE]([-+]?\d{1,5}))?$`)

// appendDecimal writes a decimal128, which holds every decimal of the smaller sizes too. It never rounds.
func appendDecimal(out []byte, text string) ([]byte, error) {
	var encoded [16]byte
	format := decimalFormats[len(encoded)]
	magnitude, negative := strings.CutPrefix(text, "-")
	switch parts := decimalText.FindStringSubmatch(magnitude); {
	case text == "NaN":
		encoded[0] = decimalNaN
	case magnitude == "Infinity":
		encoded[0] = decimalInfinity
	case parts == nil:
		return nil, fmt.Errorf("%.40q is not a decimal such as -12.50", text)
	default:
		exponent, _ := strconv.Atoi(parts[3]) // none is 0
		exponent += format.bias - len(parts[2])
		digits := strings.TrimLeft(parts[1]+parts[2], "0")
		if len(digits) > format.digits || exponent < 0 || exponent >= 3<<(format.exponentBits-2) {
			return nil, fmt.Errorf("%.40q does not fit an AMQP decimal, which has %d digits: send it as text", text, format.digits)
		}
		coefficient, _ := new(big.Int).SetString("0"+digits, 10)
		bits := big.NewInt(int64(exponent))
		bits.Lsh(bits, uint(8*len(encoded)-1-format.exponentBits)).Or(bits, coefficient).FillBytes(encoded[:])
	}
	if negative {
		encoded[0] |= decimalSign
	}
	return append(append(out, codeDecimal128), encoded[:]...), nil
}
