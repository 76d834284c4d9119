package sluice

import "github.com/sluice/sluice/internal/device"

// On makes the model's jobs run on d.
func (m *Model) On(d device.Device) *Model {
	m.device, m.autoKernels = d, false
	return m
}

// BoundPlan is Plan, with the lane that the plan is for.
var BoundPlan = (*Model).plan

// GenerationConfig is all that a generation takes from the model's own settings.
var GenerationConfig = (*Model).generationConfig
