-- For redis_exporter's --script option, since it ignores the INFO fields of modules it does not know.
-- Each figure becomes redis_script_values{key="ns_<field>"}, {key="ns_tenant_<field>:<tenant>"} or
-- {key="ns_run_<field>:<run>"}.
local values = {}

local function add(key, value)
    if tonumber(value) then
        values[#values + 1] = key
        values[#values + 1] = value
    end
end

for name, value in redis.call('INFO', 'ns'):gmatch('(ns_[^:\r\n]+):([^\r\n]*)') do
    local kind, owner = name:match('^(ns_%l+_)(.+)')
    if kind == 'ns_tenant_' or kind == 'ns_run_' then
        for field, figure in value:gmatch('([%w_]+)=(%d+)') do
            add(kind .. field .. ':' .. owner, figure)
        end
    else
        add(name, value)
    end
end
return values
