package cli

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice"
)

// taskFlags is a new value of a task's struct, for a parser to fill in.
type taskFlags struct {
	Task
	// plugin points to a struct whose one field is that value, in a group of flags that has the task's name.
	plugin any
}

func newTaskFlags(t Task) taskFlags {
	tag := reflect.StructTag(fmt.Sprintf(`embed:"" group:%q`, t.Name))
	group := reflect.StructOf([]reflect.StructField{{Name: "Settings", Type: reflect.TypeOf(t.Type), Tag: tag}})
	return taskFlags{Task: t, plugin: reflect.New(group).Interface()}
}

// settings returns the task as the command line has set it.
func (f taskFlags) settings(job sluice.Job) sluice.Task {
	task := reflect.ValueOf(f.plugin).Elem().Field(0).Interface().(sluice.Task)
	if f.Adjust != nil {
		return f.Adjust(task, job)
	}
	return task
}

// refuseZeros acts on the tag "zero".
func refuseZeros(call *kong.Context) error {
	for _, flag := range call.Flags() {
		if flag.Tag.Has("zero") && flag.Set && flag.Target.IsZero() {
			return errors.New(flag.Tag.Get("zero"))
		}
	}
	return nil
}

// PlannedTasks is the flags of every task that has a plan.
type PlannedTasks struct {
	kong.Plugins
	tasks []taskFlags
}

// NewPlannedTasks returns flags for one parser.
func NewPlannedTasks() (p PlannedTasks) {
	for _, t := range Tasks {
		if !t.NoPlan {
			flags := newTaskFlags(t)
			p.tasks = append(p.tasks, flags)
			p.Plugins = append(p.Plugins, flags.plugin)
		}
	}
	return p
}

// Validate is called by the parser.
func (p *PlannedTasks) Validate(call *kong.Context) error { return refuseZeros(call) }

// Choose returns a task's row of the table and its settings. It refuses a call that has another task's flags.
// The name must be one of those in the parser's variable plannedTasks.
func (p *PlannedTasks) Choose(call *kong.Context, name string, job sluice.Job) (Task, sluice.Task, error) {
	for _, given := range call.Path {
		if given.Flag == nil || given.Flag.Group == nil {
			continue
		}
		if owner := given.Flag.Group.Key; owner != name && p.index(owner) >= 0 {
			return Task{}, nil, Usagef("%s takes no --%s: pass --task %s", name, given.Flag.Name, owner)
		}
	}
	chosen := p.tasks[p.index(name)]
	return chosen.Task, chosen.settings(job), nil
}

func (p *PlannedTasks) index(name string) int {
	return slices.IndexFunc(p.tasks, func(t taskFlags) bool { return t.Name == name })
}

// taskOptions gives a parser the tasks' headings, and the variables by which a tag can list the tasks.
func taskOptions() []kong.Option {
	var groups []kong.Group
	var all, planned []string
	for _, t := range Tasks {
		groups = append(groups, kong.Group{Key: t.Name, Title: t.Heading})
		all = append(all, t.Name)
		if !t.NoPlan {
			planned = append(planned, t.Name)
		}
	}
	inWords := slices.Concat([]string{planned[0] + " (the default)"}, planned[1:])
	return []kong.Option{
		kong.ExplicitGroups(slices.Concat(commonGroups, groups)),
		kong.Vars{
			"tasksInWords":        english.WordSeries(all, "or"),
			"plannedTasks":        strings.Join(planned, ","),
			"plannedTasksInWords": english.WordSeries(inWords, "or"),
			"defaultTask":         planned[0],
		},
	}
}

var commonGroups = []kong.Group{
	{Key: "rows", Title: "Rows:"},
	{Key: "output", Title: "Output:"},
	{Key: "machine", Title: "Machine:"},
	{Key: "residency", Title: "Residency (the planner chooses what you leave out):"},
}
