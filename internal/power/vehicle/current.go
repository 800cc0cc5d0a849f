package vehicle

import "github.com/host-authority/host-authority/internal/power/vehicle/policy"

// CurrentPolicy is the policy in force, for the owner's own views. It checks no caller.
func (b *Broker) CurrentPolicy() (*policy.Policy, error) { return b.policies.Current() }
