package policy

import (
	"fmt"

	"github.com/redislimit/redislimit"
)

// exceptions reads a limit's exemptions and overrides. Its messages leave the
// keys out, since they may be secrets.
func (p *parser) exceptions(def *Definition) {
	name, f := def.Limit.Name(), p.declared[def].fields
	def.Overrides, def.exemptKeys, def.aliases = map[string]redislimit.Limit{}, map[string]bool{}, map[string]string{}
	def.holdsPermits = def.Limit.Algorithm() == redislimit.AlgorithmConcurrency
	lines := map[string]int{}
	add := func(text string, line int, limit redislimit.Limit) (key string) {
		key, err := def.fileKey(text)
		if err != nil {
			p.fail(line, "%v", err)
		} else if first, twice := lines[key]; twice {
			p.fail(line, "this key is given twice in limit %q, first on line %d", name, first)
		}
		def.Overrides[key], lines[key] = limit, line
		return key
	}

	for _, n := range p.list(f["exempt"].value, "exempt") {
		text, ok := p.text(n, "an item of exempt")
		if network, err := parseNetwork(text); err == nil {
			def.Exempt = append(def.Exempt, network)
		} else if ok {
			def.exemptKeys[add(text, n.Line, redislimit.Unlimited(name))] = true
		}
	}
	def.exempt = newNetworks(def.Exempt)
	p.warnOfPrivateRange(f["exempt"].line, def.Exempt)

	what := fmt.Sprintf("an override of limit %q", name)
	for _, e := range p.entries(f["overrides"].value, "overrides") {
		limit := p.variant(def, e.line, p.fields(e.value, what, overrideFields...), what, "override")
		add(e.name, e.line, limit)
		def.holdsPermits = def.holdsPermits || limit.Algorithm() == redislimit.AlgorithmConcurrency
	}
	for key := range def.Overrides {
		delete(def.aliases, key) // A key's own entry wins.
	}
}

// fileKey returns the key in Overrides for a key as the file writes it. Text with
// no prefix also becomes an alias of that key.
func (d *Definition) fileKey(text string) (string, error) {
	key, prefixed := prefixedKey(text)
	// Without a route by identity, "identity:" is the start of an ordinary key.
	if prefixed && (key.Source != SourceIdentity || d.sources[SourceIdentity]) {
		return d.Key(text)
	}
	keys, err := d.keySources().inferKeys(text, fmt.Sprintf("limit %q", d.Limit.Name()))
	if err != nil {
		return "", err
	}
	d.aliases[text] = keys[0].Value
	return keys[0].Value, nil
}

// variant reads the limit that an override or a plan, as kind says, makes of
// def's. The limit is invalid after a mistake.
func (p *parser) variant(def *Definition, line int, f fields, what, kind string) redislimit.Limit {
	declared := p.declared[def]
	keepsRate, keepsSize := !f.has("rate"), !f.has("burst") && !f.has("capacity")
	own := p.limit(def.Limit.Name(), line, inherit(f, declared.fields), what)
	limit := own.Limit
	if limit.Validate() != nil {
		return limit
	}
	if isPool(limit) {
		if !isPool(def.Limit) || !keepsRate || !keepsSize {
			p.fail(line, "%s cannot have a fair_share rate or burst of its own, since all members share one pool: give it a weight", what)
		}
		return limit.For(kind, own.weight) // The real member is known only when a call comes.
	}
	if !fits(declared.highestCost, limit) {
		p.fail(line, "a route's cost of %d can never fit in this %s", declared.highestCost, kind)
	}
	if keepsSize {
		p.warnOfSmallBurst(line, what, def.Limit, limit)
	}
	return limit
}

// inherit returns an override's fields, with what it leaves out taken from its
// limit's. If it changes the algorithm, only the modifiers carry over.
func inherit(override, limit fields) fields {
	if override == nil {
		return nil
	}
	names := overrideFields
	if override.has("algorithm") && foldWord(override["algorithm"].value.Value) != foldWord(limit["algorithm"].value.Value) {
		names = modifierFields
	}
	for _, name := range names {
		if !override.has(name) {
			override[name] = limit[name]
		}
	}
	return override
}
