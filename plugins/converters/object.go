package converters

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice-gateway/sluice/sdk"
)

// This file holds the converters that change a value's type.

func toString(_ context.Context, m *sdk.Message) error {
	body, err := text(m, "")
	if err != nil {
		return err
	}
	if m.Type == sdk.JSON && jsontext.Value(body).Kind() == '"' {
		body, m.ContentType = unquoted(bytes.TrimSpace(body)), plainText
	}
	setText(m, body)
	return nil
}

func jsonToString(_ context.Context, m *sdk.Message) error {
	setText(m, m.Body)
	return nil
}

func toBinary(_ context.Context, m *sdk.Message) error {
	if m.Type != sdk.Binary {
		setText(m, m.Body) // the bytes are UTF-8, whatever the sender called them
	}
	m.Type = sdk.Binary
	return nil
}

func toLong(ctx context.Context, m *sdk.Message) error {
	digits, err := numeral(ctx, m)
	if err != nil {
		return err
	}
	// 42.0 is whole, but 1.000 may be a thousand.
	whole, fraction, _ := strings.Cut(digits, ".")
	if fraction != "0" && fraction != "00" {
		whole = digits
	}
	n, err := strconv.ParseInt(whole, 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%.40q does not fit a 64-bit integer", digits)
	case err != nil:
		return fmt.Errorf("%.40q is not a whole number in plain digits", digits)
	}
	m.Body, m.Type, m.ContentType = strconv.AppendInt(nil, n, 10), sdk.Int64, plainText
	return nil
}

func toDouble(ctx context.Context, m *sdk.Message) error {
	digits, err := numeral(ctx, m)
	if err != nil {
		return err
	}
	f, err := strconv.ParseFloat(digits, 64)
	if err != nil || strings.Trim(digits, "0123456789+-.eE") != "" {
		return fmt.Errorf("%.40q is not a finite number such as -1234.5", digits)
	}
	body, err := json.Marshal(f)
	if err != nil {
		return err
	}
	if magnitude := math.Abs(f); magnitude >= 1<<53 && magnitude <= 1<<64 {
		// Both the double and the shortest digits that stand for it have to be the integer that came.
		if n, whole := new(big.Int).SetString(digits, 10); whole && (n.String() != string(body) || n.String() != strconv.FormatFloat(f, 'f', 0, 64)) {
			return fmt.Errorf("%s would be rounded as a DOUBLE: use $Object_to_Long", n)
		}
	}
	m.Body, m.Type, m.ContentType = body, sdk.Double, plainText
	return nil
}

// numeral gives the text of what should be a number.
func numeral(ctx context.Context, m *sdk.Message) (string, error) {
	err := toString(ctx, m)
	return string(bytes.Trim(m.Body, "\uFEFF \t\r\n")), err
}
