package agentcmd

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

func (t *tools) vehicles() *cobra.Command {
	type row struct {
		agent.Vehicle
		Role string `json:"role"`
	}
	return &cobra.Command{
		Use: "vehicles", Short: "List the vehicles that this group may name, with its role", Args: cobra.NoArgs,
		Example: "  ipc-bridge agent vehicles",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var rows []row
			fleet, err := t.client(cmd).Vehicles(cmd.Context())
			if err == nil {
				for _, vehicle := range fleet.Vehicles {
					rows = append(rows, row{vehicle, fleet.Role})
				}
			}
			return list(cmd, rows, err, "ALIAS\tVIN\tDEFAULT\tSHARED\tROLE", func(r row) []string {
				return []string{r.Alias, r.VIN, strconv.FormatBool(r.Default), strconv.FormatBool(r.Shared), r.Role}
			})
		},
	}
}

// operations has a command for each read, or for each control, in the table.
func (t *tools) operations(verb, short string, controls bool) *cobra.Command {
	var commands []*cobra.Command
	for _, op := range operation.All {
		if op.IsControl() == controls {
			commands = append(commands, t.operation(verb, op))
		}
	}
	return command.Heading(verb, short, commands...)
}

func (t *tools) operation(verb string, op *operation.Operation) *cobra.Command {
	cmd := &cobra.Command{
		Use: op.Name, Short: op.Help, Long: agent.Describe(op), Args: cobra.NoArgs,
		Example: "  ipc-bridge agent " + verb + " " + op.Name,
	}
	var choice agent.Choice
	if op.NeedsVehicle() {
		cmd.Flags().StringVar(&choice.Alias, "alias", "", agent.AliasHelp)
		cmd.Flags().StringVar(&choice.VIN, "vin", "", agent.VINHelp)
	}
	args := map[string]string{}
	for _, p := range agent.Params(op) {
		flag := strings.ReplaceAll(p.Name, "_", "-")
		cmd.Flags().Func(flag, p.Help+": "+p.Bounds(), func(value string) error {
			args[p.Name] = value
			return p.Check(value)
		})
		if p.Required {
			require(cmd, flag)
			cmd.Example += " --" + flag + " " + sample(p)
		}
	}
	if !op.IsControl() {
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			data, err := t.client(cmd).Read(cmd.Context(), op, choice, args)
			if err != nil {
				return show[jsontext.Value](cmd, nil, err, nil)
			}
			return command.JSON(cmd, data)
		}
		return cmd
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		result, err := t.client(cmd).Control(cmd.Context(), op, choice, args)
		return show(cmd, result, err, func(r *agent.ControlResult) error { return say(cmd, "%s: %s %s", r.Alias, r.Action, r.Outcome) })
	}
	return withEffect(cmd)
}

// sample is a value of p for an example.
func sample(p operation.Param) string {
	if p.Kind == operation.Text {
		return `"$` + strings.ToUpper(p.Name) + `"`
	}
	return strconv.Itoa(int(p.Min+p.Max) / 2)
}
