package bounds

import (
	"encoding/json"
	"fmt"
	"slices"
)

const (
	maxDefaultedBytes = 32 << 20
	// maxDefaultsForCopies is what a list's item may gain if a JSON patch can copy a million of them.
	maxDefaultsForCopies = 256
)

// Defaults is the most that a schema's defaults can add to an object. They are
// copied into every item of a list, and into each other, with no limit.
type Defaults struct {
	// once is what an object can gain outside lists and maps, and each what one value inside them can.
	once, each int
}

// DefaultsOf measures the defaults in all versions of a spec.
func DefaultsOf(spec *crdSpec) Defaults {
	var most Defaults
	for _, version := range spec.Versions {
		if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			found := defaultsIn(version.Schema.OpenAPIV3Schema)
			most = Defaults{once: max(most.once, found.once), each: max(most.each, found.each)}
		}
	}
	return most
}

func defaultsIn(s *schema) Defaults {
	var d Defaults
	for name, property := range s.Properties {
		below := defaultsIn(&property)
		if property.Default != nil {
			d.once += len(name)
		}
		d.once, d.each = d.once+below.once, max(d.each, below.each)
	}
	for _, repeated := range repeatedIn(s) {
		below := defaultsIn(repeated)
		d.each = max(d.each, below.once, below.each)
	}
	if s.Default != nil {
		d.once += len(s.Default.Raw) + Measure(s.Default.Raw).Defaultable*d.each
	}
	d.once = min(d.once, maxDefaultedBytes+1) // which keeps the sums from overflowing
	return d
}

// Check refuses the JSON of an object, or of a patch, that defaults could blow up.
func (d Defaults) Check(document []byte) error {
	if d.once+len(document)*d.each <= maxDefaultedBytes && d.each <= maxDefaultsForCopies {
		return nil // whatever it holds
	}
	if d.once+Measure(document).Defaultable*d.each > maxDefaultedBytes || d.each > maxDefaultsForCopies && copies(document) {
		return fmt.Errorf("its schema's defaults could add more than %d bytes to it", maxDefaultedBytes)
	}
	return nil
}

func copies(patch []byte) bool {
	var operations []map[string]json.RawMessage
	_ = json.Unmarshal(patch, &operations) // what is no JSON patch copies nothing
	return slices.ContainsFunc(operations, func(operation map[string]json.RawMessage) bool { return text(operation["op"]) == "copy" })
}

// Estimate says how much defaults may add to an object of some size. It takes
// one value in 32 bytes, which is at most a tenth of the densest.
func (d Defaults) Estimate(size int) int { return min(d.once+size*d.each/32, maxDefaultedBytes) }
