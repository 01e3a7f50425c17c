package accesslog

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// The names of the fields that a JSON log can give.
const (
	fieldTime     = "time"
	fieldIP       = "ip"
	fieldMethod   = "method"
	fieldURI      = "uri"
	fieldRequest  = "request" // a request line, in place of method and uri
	fieldHost     = "host"
	fieldIdentity = "identity"
	fieldPlan     = "plan"
	fieldCost     = "cost"   // for every limit, or "cost:LIMIT" for one
	fieldHeader   = "header" // only as "header:NAME"
)

var (
	// A log that has one of these named is not Caddy's.
	requestFields = []string{fieldTime, fieldIP, fieldMethod, fieldURI, fieldRequest}
	plainFields   = slices.Concat(requestFields, []string{fieldHost, fieldIdentity, fieldPlan, fieldCost})
)

// Fields say where the lines of a JSON log keep their values. The zero value
// names none, which suits the common format and Caddy's JSON.
type Fields struct{ list []field }

// A field is NAME=PATH, or NAME:OF=PATH.
type field struct {
	name string
	of   string // which header or limit
	path string // in gjson's syntax, such as request.headers.Accept
}

// ParseFields reads pairs such as "time=ts" and "header:X-Api-Key=auth.key".
func ParseFields(pairs []string) (Fields, error) {
	var fields Fields
	for _, pair := range pairs {
		f, err := parseField(pair)
		if err != nil {
			return Fields{}, err
		}
		if fields.has(f.name, f.of) {
			return Fields{}, fmt.Errorf("%q names a field for the second time", pair)
		}
		fields.list = append(fields.list, f)
	}

	has := func(name string) bool { return fields.has(name, "") }
	complete := has(fieldTime) && has(fieldIP) && has(fieldMethod) == has(fieldURI) && has(fieldURI) != has(fieldRequest)
	if !complete && !fields.suitCaddy() {
		return Fields{}, errors.New("a log that is not Caddy's needs time, ip, and either request or both method and uri")
	}
	return fields, nil
}

func parseField(pair string) (field, error) {
	label, path, _ := strings.Cut(pair, "=")
	name, of, qualified := strings.Cut(label, ":")
	f := field{name: strings.ToLower(strings.TrimSpace(name)), of: strings.TrimSpace(of), path: strings.TrimSpace(path)}
	switch {
	case f.path == "":
		return field{}, fmt.Errorf("%q is not NAME=PATH", pair)
	case f.name == fieldHeader && httpguts.ValidHeaderFieldName(f.of):
		f.of = http.CanonicalHeaderKey(f.of)
	case f.name == fieldCost && f.of != "":
		f.of = strings.ToLower(f.of)
	case qualified || !slices.Contains(plainFields, f.name):
		return field{}, fmt.Errorf("unknown field %q: use %s, cost:LIMIT or header:NAME", label, strings.Join(plainFields, ", "))
	}
	return f, nil
}

func (f Fields) has(name, of string) bool {
	return slices.ContainsFunc(f.list, func(one field) bool { return one.name == name && one.of == of })
}

func (f Fields) suitCaddy() bool {
	return !slices.ContainsFunc(requestFields, func(name string) bool { return f.has(name, "") })
}

// CostLimits returns the limits that have a cost field of their own, in lower case.
func (f Fields) CostLimits() []string {
	var limits []string
	for _, one := range f.list {
		if one.name == fieldCost && one.of != "" {
			limits = append(limits, one.of)
		}
	}
	return limits
}
