package policy

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/redislimit/redislimit"
)

const maxPlanName = 64

// planFields leave out all that names a key's state in Redis, apart from the
// algorithm and the rate's period, which are checked.
var planFields = []string{"algorithm", "rate", "burst", "capacity", "max", "weight"}

// plan reads an entry of plans, which maps names of limits to their numbers.
func (p *parser) plan(plan entry) {
	what := fmt.Sprintf("plan %q", plan.name)
	if _, twice := p.rules.plan(plan.name); twice && plan.name != "" {
		p.fail(plan.line, "%s is given twice", what)
		return
	}
	if plan.name == "" || len(plan.name) > maxPlanName {
		p.fail(plan.line, "a plan's name must be 1 to %d bytes long", maxPlanName)
		return
	}
	p.rules.plans = append(p.rules.plans, plan.name)
	p.rules.planNames[strings.ToLower(plan.name)] = plan.name

	if isNull(plan.value) { // The plan has the limits' own numbers.
		return
	}
	for _, e := range p.entries(plan.value, what) {
		def, err := p.definition(e.name)
		if err != nil {
			p.fail(e.line, "%s: %v", what, err)
		} else if !p.declared[def].mistaken {
			p.planLimit(plan.name, def, e)
		}
	}
}

func (p *parser) planLimit(plan string, def *Definition, e entry) {
	what := fmt.Sprintf("limit %q in plan %q", def.Limit.Name(), plan)
	if _, twice := def.Plans[plan]; twice {
		p.fail(e.line, "%s is given twice", what)
		return
	}
	f := fields{"algorithm": e}
	if e.value.Kind != yaml.ScalarNode || foldWord(e.value.Value) != string(redislimit.AlgorithmUnlimited) {
		if !p.is(e.value, yaml.MappingNode, what, "its numbers, such as {rate: 100/s}, or unlimited") {
			return
		}
		f = p.fields(e.value, what, planFields...)
	}
	limit := p.variant(def, e.line, f, what, "plan")

	_, per := limit.Rate()
	switch _, basePer := def.Limit.Rate(); {
	case limit.Validate() != nil || limit.Algorithm() == redislimit.AlgorithmUnlimited:
	case limit.Algorithm() != def.Limit.Algorithm():
		p.fail(e.line, "%s has another algorithm, so a change of plan would lose what was used", what)
	case per != basePer:
		p.fail(e.line, "%s has another period, so a change of plan would lose what was used: write its rate for the limit's period", what)
	}
	if def.Plans == nil {
		def.Plans = map[string]redislimit.Limit{}
	}
	def.Plans[plan] = limit
}
