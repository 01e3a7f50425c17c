package policy

import (
	_ "embed"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // Small images have no zone files.
)

// zoneNames has a line for each zone in Go's database, which has no call to list them.
//
//go:generate sh -c "unzip -Z1 $GOROOT/lib/time/zoneinfo.zip > zones.txt"
//go:embed zones.txt
var zoneNames string

// parseZone takes a name in any letter case. The zone gets IANA's spelling, which
// is part of a quota's key in Redis.
func parseZone(text string) (*time.Location, error) {
	name := strings.ReplaceAll(text, " ", "_")
	for known := range strings.FieldsSeq(zoneNames) {
		if strings.EqualFold(known, name) {
			name = known
		}
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("%q is not a known time zone, such as UTC or America/New_York", text)
	}
	return zone, nil
}
